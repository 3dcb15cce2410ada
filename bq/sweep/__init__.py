"""A sweep's trials and its leaderboard, without Ray."""
