"""Many cut-outs at once: one export around each row of a table, or each ground-truth crop."""
