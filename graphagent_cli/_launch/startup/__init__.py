"""This folder is put on the traced program's PYTHONPATH, so it must hold nothing else."""
