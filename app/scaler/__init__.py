"""The scaler takes snapshots, asks the planner for a plan, and carries the plan out."""
