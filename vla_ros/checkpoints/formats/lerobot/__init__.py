"""The files that LeRobot saves beside a model, which several families share."""
