"""The steps of a scenario. Each is data that expands to the actions of `planner.whatif.actions`."""
