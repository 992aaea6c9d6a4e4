"""Stands between dbt and the warehouse, so that a run writes only to its sandbox.

One statement takes this way:

1. `interception` gets it from the gateway, and lets ciguard's own statements straight through.
2. `screening` cuts its text into pieces, and leads each piece through the next three steps.
3. `overlay/` rewrites its names to where the run has each object, which `overlay_state` knows.
4. The judge in `statements/` reads the new text, and objects if it writes outside the sandbox.
   `guard` then decides what follows: a hook's statement is skipped, and a model fails.
5. The `enforcer` asks the database about what the text does not show, and on some databases has
   it stop or undo such a write. A warehouse that can help has its own, in its home.
"""
