"""ciguard's own rules. `ciguard.rules.catalog` lists the modules that define them."""
