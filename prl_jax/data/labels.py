"""Encodes a column of class names as the labels −1 and +1, or 0 to K − 1 for K > 2 classes."""

import collections

import numpy as np

from prl_jax.core.classes import MAX_CLASSES
from prl_jax.data import cells
from prl_jax.data.columns import Categories, Column, RowLocator, factorize_column
from prl_jax.data.dataset import DataError, quote_values

_POSITIVE_WORDS = frozenset({"yes", "y", "true", "t", "positive", "pos", "+", "on"})
_NEGATIVE_WORDS = frozenset({"no", "n", "false", "f", "negative", "neg", "-", "off"})

_MIN_SPELLING_ROWS = 5
"""A spelling of a class with fewer rows is a typing error."""

_MIN_SPELLING_FRACTION = 0.1
"""A spelling with this fraction of the rows of its case-folded class may be a separate class."""

_MAX_SPARSE_CODES = 20
"""More integer labels than this are measurements, unless they are consecutive from 0 or 1."""

type _ClassKey = tuple[tuple[float, str], str]
"""The result of `_compute_sort_key`, and the exact text if spellings are not merged."""


def _compute_sort_key(text: str, decimal_marks: str) -> tuple[float, str]:
    """Returns a key that sorts the positive class last, and is equal for "1", "+1" and "1.0"."""
    value = cells.parse_cell(text, decimal_marks)
    if isinstance(value, float):
        return value, ""
    return (1 if value in _POSITIVE_WORDS else 0 if value in _NEGATIVE_WORDS else 0.5), value


def encode_labels(
    column: Column,
    positive: object,
    decimal_marks: str,
    description: str,
    locate_row: RowLocator,
    notes: list[str],
    is_categorical: bool = False,
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Encodes the label column.

    Texts with the same numeric value or the same normalized word are one class, unless `column`
    has declared categories, or `_split_by_case` separates them.

    Args:
        column: the label column.
        positive: the class to encode as +1, against all others as −1. If None, it is inferred for
            two classes, and more classes are encoded as their indices in sorted order.
        decimal_marks: the candidate decimal marks.
        description: the column's name in messages.
        locate_row: gives the location of a row for a message.
        notes: receives a message for each inference.
        is_categorical: whether the user declared that each distinct text is a class.

    Returns:
        int32[rows] labels, and the names of the classes in the order of their labels.

    Raises:
        DataError: if a label is missing, `positive` is absent, or the values are not classes.
    """
    texts, text_indices = factorize_column(column)
    is_declared = isinstance(column, Categories)
    if is_declared:
        is_missing = text_indices < 0
    else:
        missing_texts = {""} if is_categorical and isinstance(column, bytes) else cells.MISSING
        is_missing_text = [cells.normalize_text(text) in missing_texts for text in texts]
        is_missing = np.array(is_missing_text)[text_indices]
    if is_missing.any():
        row = int(np.argmax(is_missing))
        message = f"{locate_row(row)}: {description} has a missing value"
        if isinstance(column, bytes) and (text := texts[text_indices[row]].strip()):
            message += f", {quote_values(text)}; if it is a class, name the column in --categorical"
        raise DataError(message)

    is_exact = is_declared or is_categorical
    keys = [(_compute_sort_key(text, decimal_marks), text if is_exact else "") for text in texts]
    if not is_exact:
        keys = _split_by_case(keys, texts, np.bincount(text_indices), description, notes)
    names = dict(zip(keys[::-1], texts[::-1], strict=True))  # The first spelling of each class.
    classes = sorted(names)
    listing = quote_values(*map(names.get, classes))
    if positive is not None:
        sort_key = _compute_sort_key(str(positive), decimal_marks)
        exact_matches = [key for key in classes if names[key] == str(positive)]
        matches = exact_matches or [key for key in classes if key[0] == sort_key]
        if len(matches) != 1:
            raise DataError(
                f"--positive {quote_values(positive)} is not in {description} which has {listing}"
            )
        positive_class = matches[0]
    elif len(classes) > 2:
        classes.sort(key=lambda key: key[0][1])  # Numbers come first, then words alphabetically.
        class_indices = {key: index for index, key in enumerate(classes)}
        ys = np.array([class_indices[key] for key in keys], np.int32)[text_indices]
        row_counts = np.bincount(ys)
        rarest_row = int(np.argmin(row_counts[ys]))
        if reason := _explain_non_classes(classes, len(ys), is_declared, is_categorical):
            raise DataError(
                f"{description} has {len(classes):,} values ({listing}), {reason}; the rarest is "
                f"in {locate_row(rarest_row)}. Choose another column with --label COLUMN, or one "
                "class with --positive VALUE; or, in a table, declare the values as classes with "
                "--categorical COLUMN"
            )
        class_names = tuple(names[key] for key in classes)
        if row_counts.min() == 1:
            rarest_name = quote_values(class_names[ys[rarest_row]])
            notes.append(
                f"{description} has {len(classes)} classes, and "
                f"{rarest_name} occurs only in {locate_row(rarest_row)}"
            )
        return ys, class_names
    else:
        positive_class = classes[-1]
        (rank, _), _ = positive_class
        if len(classes) == 1 and rank <= 0:  # The only class is negative, such as "no" or 0.
            return np.full(len(text_indices), -1, np.int32), (texts[0], f"not {texts[0]}")

    ys = np.array([1 if key == positive_class else -1 for key in keys], np.int32)[text_indices]
    negative_names = [names[key] for key in classes if key != positive_class]
    positive_name = names[positive_class]
    negative_name = negative_names[0] if len(negative_names) == 1 else f"not {positive_name}"
    return ys, (negative_name, positive_name)


def _split_by_case(
    keys: list[_ClassKey],
    texts: list[str],
    row_counts: np.ndarray,
    description: str,
    notes: list[str],
) -> list[_ClassKey]:
    """Returns `keys`, with frequent spellings that differ in letter case as separate classes.

    Spellings stay merged if that leaves exactly two classes, as with "Yes", "yes" and "no". Either
    choice is reported in `notes`. `keys`, `texts` and `row_counts` have one entry for each text.
    """
    spellings: dict[_ClassKey, collections.Counter[str]] = collections.defaultdict(
        collections.Counter
    )
    exact_texts = [" ".join(text.split()) for text in texts]
    for key, text, row_count in zip(keys, exact_texts, row_counts.tolist(), strict=True):
        if key[0][1]:  # It is a word.
            spellings[key][text] += row_count
    split_keys, merged_texts, split_texts = set(), [], []
    is_binary = len(set(keys)) == 2
    for key, counter in spellings.items():
        frequent = [text for text, count in counter.most_common() if count >= _MIN_SPELLING_ROWS]
        if len(frequent) < 2:
            continue
        if is_binary or counter[frequent[1]] < _MIN_SPELLING_FRACTION * counter.total():
            merged_texts += frequent
        else:
            split_keys.add(key)
            split_texts += frequent
    if merged_texts:
        notes.append(
            f"{description} has spellings that differ in letter case ({quote_values(*merged_texts)}"
            "), which were merged; to separate them, name the column in --categorical"
        )
    if split_texts:
        notes.append(
            f"{description} has frequent values that differ only in letter case "
            f"({quote_values(*split_texts)}), which were read as separate classes"
        )
    pairs = zip(keys, exact_texts, strict=True)
    return [(key[0], text) if key in split_keys else key for key, text in pairs]


def _explain_non_classes(
    classes: list[_ClassKey], row_count: int, is_declared: bool, is_categorical: bool
) -> str:
    """Returns why the sorted `classes` cannot be the labels of a task, or an empty string."""
    numbers = [value for (value, word), _ in classes if not word]
    if len(numbers) == len(classes) and not (is_declared or is_categorical):
        is_enumeration = numbers[0] in (0, 1) and numbers[-1] - numbers[0] == len(numbers) - 1
        has_many_codes = len(numbers) > _MAX_SPARSE_CODES and not is_enumeration
        if has_many_codes or not all(map(float.is_integer, numbers)):
            return "which look continuous"
    if 2 * len(classes) > row_count and not is_categorical:
        return f"in only {row_count:,} rows"
    return f"and the limit is {MAX_CLASSES} classes" if len(classes) > MAX_CLASSES else ""


def describe_constant_labels(ys: np.ndarray, classes: tuple[str, ...], description: str) -> str:
    """Returns a message if all of `ys` are equal, and otherwise an empty string."""
    if (ys != ys[0]).any():
        return ""
    return f"{description} has one value, {quote_values(classes[int(ys[0] > 0)])}, in every row"
