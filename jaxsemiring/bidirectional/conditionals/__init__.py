"""A distribution as the conditionals of its letters, the way back, and whether there is one.

- `functions`: conditionals as the user's function of a word and a position.
- `prefix`: each letter given those before it. Such conditionals are a distribution if they are tight (`tightness`).
- `confix`: each letter given all the others. Those are a distribution if they are consistent (`consistency`).
"""
