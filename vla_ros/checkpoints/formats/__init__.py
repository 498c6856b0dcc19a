"""The ways in which trainers store a checkpoint, apart from the network that it is for."""
