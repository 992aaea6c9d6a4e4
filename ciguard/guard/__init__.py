"""Stands between dbt and the warehouse, so that a run writes only to its sandbox.

One statement takes this way:

1. `interception` gets it from the gateway, lets ciguard's own statements straight through, and cuts
   any other text into pieces. Each piece goes through the next three steps.
2. `overlay/` rewrites its names to where the run has each object, which `overlay_state` knows.
3. The judge in `statements/` reads the new text, and objects if it writes outside the sandbox.
   `guard` then decides what follows: a hook's statement is skipped, and a model fails.
4. The `enforcer` asks the database about what the text does not show, and on some databases has
   it stop or undo such a write. A warehouse that can help has its own, in its home.
"""
