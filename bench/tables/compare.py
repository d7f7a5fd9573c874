"""Compares `dfrun init table`, `train` and `predict`, with no edit, with untuned gradient boosting.

docs/tables.md has the method and the figures. FOLDER holds the public tables that TABLES names.
"""

import argparse
import io
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets, metrics
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold
from threadpoolctl import threadpool_limits

FOLDS = 5
SMALL_TABLE = 1000  # rows; the folds of a smaller one are drawn several times
MOST_CATEGORIES = 255  # that boosting takes
ALLOWED_GAP = 0.02
ALLOWED_SECONDS = 60


@dataclass(frozen=True)
class Table:
    source: str  # a file in FOLDER, or one of scikit-learn's tables
    target: str
    metric: str
    giveaways: str = ""  # a pattern of the columns that restate the target, which neither side gets


TABLES = [
    Table("iris", "target", "accuracy"),
    Table("wine", "target", "accuracy"),
    Table("digits", "target", "accuracy"),
    Table("breast_cancer", "target", "AUC"),
    Table("diabetes", "target", "R²"),
    Table("penguins.csv", "species", "accuracy"),
    Table("penguins.csv", "body_mass_g", "R²"),
    Table("penguins_raw.csv", "Sex", "AUC"),
    Table("bechdel-movies.csv", "binary", "AUC", "test|clean_test|code"),
    Table("bechdel-movies.csv", "intgross", "R²", r"intgross_2013\$"),
    Table("avengers.csv", "Death1", "AUC", r"Death[2-5]|Return\d|Notes"),
]


def load(table: Table, folder: Path) -> pd.DataFrame:
    """The rows that have a target."""
    if table.source.endswith(".csv"):
        frame = pd.read_csv(folder / table.source, encoding_errors="replace")
    else:
        unscaled = {"scaled": False} if table.source == "diabetes" else {}
        frame = getattr(datasets, f"load_{table.source}")(as_frame=True, **unscaled).frame
    kept = [name for name in frame if not re.fullmatch(table.giveaways, name)]
    return frame[kept].dropna(subset=table.target).reset_index(drop=True)


def columns_for_boosting(frame: pd.DataFrame) -> pd.DataFrame:
    """Numbers as they are, dates as days, and names that recur as native categories."""
    columns = {}
    for name, cells in frame.items():
        if pd.api.types.is_numeric_dtype(cells):
            columns[name] = cells
        elif (dates := pd.to_datetime(cells, format="%Y-%m-%d", errors="coerce")).notna().mean() > 0.9:
            columns[name] = (dates - pd.Timestamp(0)).dt.days
        elif cells.nunique() <= min(MOST_CATEGORIES, cells.count() / 2):
            columns[name] = cells.astype("category")
    return pd.DataFrame(columns)


# Each takes the training rows and the rows to predict. It gives a number or a class for each of the latter,
# or for AUC the odds of the last class, and the seconds that it took to learn.
Learner = Callable[[Table, pd.DataFrame, np.ndarray, np.ndarray], tuple[np.ndarray, float]]


def boost(
    table: Table, frame: pd.DataFrame, train: np.ndarray, test: np.ndarray, stops_early: bool = False
) -> tuple[np.ndarray, float]:
    features = columns_for_boosting(frame.drop(columns=table.target))
    kind = HistGradientBoostingRegressor if table.metric == "R²" else HistGradientBoostingClassifier
    started = time.perf_counter()
    model = kind(random_state=0, early_stopping=stops_early or "auto")
    model.fit(features.iloc[train], frame[table.target].iloc[train])
    seconds = time.perf_counter() - started
    if table.metric == "AUC":
        return model.predict_proba(features.iloc[test])[:, -1], seconds
    return model.predict(features.iloc[test]), seconds


def net_of(program: Path) -> Learner:
    def learn(
        table: Table, frame: pd.DataFrame, train: np.ndarray, test: np.ndarray
    ) -> tuple[np.ndarray, float]:
        with tempfile.TemporaryDirectory() as folder:

            def dfrun(*arguments: str) -> str:
                done = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True)
                if done.returncode:
                    sys.exit(f"{table.source}: dfrun {' '.join(arguments)}\n{done.stderr}")
                return done.stdout

            frame.iloc[train].to_csv(Path(folder, "train.csv"), index=False)
            frame.iloc[test].drop(columns=table.target).to_csv(Path(folder, "new.csv"), index=False)
            started = time.perf_counter()
            dfrun("init", "table", "--data", "train.csv", "--target", table.target)
            dfrun("train", "model.yaml", "--out", "run", "--threads", "1")
            seconds = time.perf_counter() - started
            guesses = pd.read_csv(io.StringIO(dfrun("predict", "run", "--data", "new.csv", "--threads", "1")))
        column = f"p_{frame[table.target].max()}" if table.metric == "AUC" else f"predicted_{table.target}"
        return guesses[column].to_numpy(), seconds

    return learn


def cross_validate(
    table: Table, frame: pd.DataFrame, learn: Learner, repeats: int
) -> tuple[np.ndarray, float]:
    """The score on each fold, and the longest training."""
    score = {"accuracy": metrics.accuracy_score, "AUC": metrics.roc_auc_score, "R²": metrics.r2_score}
    splitter = RepeatedKFold if table.metric == "R²" else RepeatedStratifiedKFold
    truth = frame[table.target]
    scores, longest = [], 0.0
    for train, test in splitter(n_splits=FOLDS, n_repeats=repeats, random_state=0).split(frame, truth):
        guesses, seconds = learn(table, frame, train, test)
        scores.append(score[table.metric](truth.iloc[test], guesses))
        longest = max(longest, seconds)
    return np.array(scores), longest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--dfrun", type=Path, default=Path("build/dfrun"))
    parser.add_argument("--repeats", type=int, default=3, help="how often a small table's folds are drawn")
    parser.add_argument("--only", default="", help="the tables whose name holds this")
    options = parser.parse_args()
    tables = [table for table in TABLES if options.only in table.source]
    for table in tables:
        if table.source.endswith(".csv") and not (options.folder / table.source).is_file():
            parser.error(f"{options.folder} has no {table.source}; docs/tables.md says where it is from")
    print("| table | rows | target | metric | dfrun | boosting | difference ", end="")
    print("| boosting, stopped early | dfrun, s | boosting, s |")
    print("| --- " * 10 + "|")
    misses = []
    for table in tables:
        frame = load(table, options.folder)
        repeats = options.repeats if len(frame) < SMALL_TABLE else 1
        ours, our_seconds = cross_validate(table, frame, net_of(options.dfrun.resolve()), repeats)
        with threadpool_limits(1):
            theirs, their_seconds = cross_validate(table, frame, boost, repeats)
            stopped, _ = cross_validate(table, frame, partial(boost, stops_early=True), repeats)
        gaps = ours - theirs
        print(
            f"| {table.source} | {len(frame):,} | {table.target} | {table.metric} | {ours.mean():.3f} "
            f"| {theirs.mean():.3f} | {gaps.mean():+.3f} ± {gaps.std(ddof=1):.3f} "
            f"| {stopped.mean():.3f} | {our_seconds:.1f} | {their_seconds:.1f} |",
            flush=True,
        )
        if gaps.mean() < -ALLOWED_GAP or our_seconds > ALLOWED_SECONDS:
            misses.append(f"{table.source} ({table.target})")
    if misses:
        sys.exit(f"over {ALLOWED_GAP} behind, or over {ALLOWED_SECONDS} s: {', '.join(misses)}")


if __name__ == "__main__":
    main()
