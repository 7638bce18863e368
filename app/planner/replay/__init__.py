"""Jobs played through the real planner on a virtual clock, for estimates, what-if and advice."""
