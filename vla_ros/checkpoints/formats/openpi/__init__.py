"""The folders that openpi's two trainers and its converter write, and its configurations."""
