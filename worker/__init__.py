"""The worker. An attacker is the same program with another setting."""
