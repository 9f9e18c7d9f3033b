"""Online learning and boosting. Nothing here knows about privacy."""
