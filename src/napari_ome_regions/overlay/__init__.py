"""An edits folder, and how it lies over labels. Reading it writes nothing; `edits` is what changes it."""
