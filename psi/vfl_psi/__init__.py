"""Private set intersection over byte strings.

Internal to vfl: names here may change between releases.
"""

__all__: list[str] = []
