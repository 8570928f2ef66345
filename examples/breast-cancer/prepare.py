"""Writes three clinics' CSV files beside this script, each with its own order of columns.

The data is Breast Cancer Wisconsin (Diagnostic), by William H. Wolberg, W. Nick Street and Olvi L.
Mangasarian (1995), from the UCI Machine Learning Repository, as scikit-learn ships it. The split
into clinics is made up.
"""

import csv
import importlib.util
import random
import sys
from pathlib import Path

PATIENTS = {"clinic-a": 280, "clinic-b": 190, "clinic-c": 99}
DIAGNOSES = ["malignant", "benign"]
MEASURES = [
    "radius",
    "texture",
    "perimeter",
    "area",
    "smoothness",
    "compactness",
    "concavity",
    "concave points",
    "symmetry",
    "fractal dimension",
]
COLUMNS = [form.format(name) for form in ("mean {}", "{} error", "worst {}") for name in MEASURES]


def find_table():
    """Debian's copy serves also where this Python is not Debian's."""
    packages = [Path("/usr/lib/python3/dist-packages/sklearn")]
    if (spec := importlib.util.find_spec("sklearn")) and spec.origin:
        packages.append(Path(spec.origin).parent)
    for package in packages:
        if (table := package / "datasets/data/breast_cancer.csv").exists():
            return table
    sys.exit("The data comes with scikit-learn. On Debian: apt-get install python3-sklearn")


def main():
    _, *rows = csv.reader(find_table().read_text().splitlines())
    patients = [
        dict(zip(COLUMNS, values, strict=True), diagnosis=DIAGNOSES[int(label)])
        for *values, label in rows
    ]
    rng = random.Random(1)
    rng.shuffle(patients)
    for clinic, count in PATIENTS.items():
        columns = [*COLUMNS, "diagnosis"]
        rng.shuffle(columns)
        path = Path(__file__).with_name(f"{clinic}.csv")
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(patients.pop() for _ in range(count))
        print(f"{path}: {count} patients")


if __name__ == "__main__":
    main()
