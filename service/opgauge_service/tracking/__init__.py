"""What follows from runs: findings, bisections, history and schedules, and the answers to a forge."""
