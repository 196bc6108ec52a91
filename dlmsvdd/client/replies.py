"""The replies that some modules still import from here. They are in `dlmsvdd.replies`."""

from dlmsvdd.replies import ComparisonReply, FiguresReply, JobReply

__all__ = ["ComparisonReply", "FiguresReply", "JobReply"]
