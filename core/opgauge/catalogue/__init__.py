"""The ops that opgauge knows: their references, domains, keywords and default tolerances."""
