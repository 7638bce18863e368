"""Predicts bursts of jobs, and asks for runners before the bursts begin."""
