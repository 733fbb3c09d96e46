"""What follows from a run: findings, bisections, the branch's health, and notifications."""
