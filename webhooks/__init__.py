"""The webhook feed verifies, parses, stores and acknowledges deliveries, and can replay them."""
