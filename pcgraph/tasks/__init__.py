"""What differs between tasks: the head, the loss, the scores, the decoding and the plots."""

from pcgraph.tasks.base import Task, task_class

__all__ = ["Task", "task_class"]
