"""Writes an offline session with the real ClearML package."""

from pathlib import Path

import numpy as np
from clearml import Task
from clearml.utilities.check_updates import CheckPackageUpdates

CheckPackageUpdates._package_version_checked = True  # No setting stops it from asking its makers.
task = Task.init("demo", "from clearml", tags=["a", "b c"], auto_connect_frameworks=False)
task.connect({"lr": 0.05, "epochs": 3, "fast": True, "opt": {"name": "sgd"}, "sizes": [1, 2]})
logger = task.get_logger()
for step in range(3):
    logger.report_scalar("loss", "train", 1 / (step + 1), step)
logger.report_scalar("accuracy", "accuracy", 0.5, 7)
logger.report_scalar("odd", "odd", float("nan"), 1)
logger.report_single_value("best", 0.9)
logger.report_text("one\ntwo https://user:secret@example.org/")
logger.report_image("sample", "first", iteration=2, image=np.zeros((4, 5, 3), np.uint8))
logger.report_histogram("classes", "train", values=[4, 5, 6], iteration=1)
rows = [["id", "why"], [1, '" NaN'], [2, float("nan")], [3, -float("inf")]]
logger.report_table("errors", "worst", iteration=1, table_plot=rows)
logger.report_confusion_matrix("confusion", "test", matrix=np.eye(2), iteration=1)
Path("file.txt").write_text("noted")
task.upload_artifact("notes", "file.txt", wait_on_upload=True)
task.close()
