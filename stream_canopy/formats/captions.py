"""Values and clusters in a few words, for tables and the dashboard."""

from typing import Any

_ITEMS = 50


def brief(value: Any, digits: int = 6) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    if isinstance(value, list):
        items = [brief(item, digits) for item in value[:_ITEMS]] + ["..."] * (len(value) > _ITEMS)
        return f"[{', '.join(items)}]"
    if isinstance(value, dict):
        return ", ".join(f"{key}: {brief(item, digits)}" for key, item in value.items() if item is not None)
    return str(value)


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def caption(event: dict[str, Any], width: int = 200) -> str:
    """What tells a cluster from the others. A long vector says less than the ids of some members."""
    center, examples = event.get("template", event["center"]), event["examples"]
    if examples and "value" not in examples[0]:
        center = f"like {', '.join(example['id'] for example in examples)}"
    elif isinstance(center, dict):
        center = " · ".join(brief(cell) for cell in center.values() if cell not in (None, ""))
    return clipped(brief(center, 4), width)
