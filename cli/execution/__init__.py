"""Running a study's trials in worker processes."""
