"""`mortise ask --batch`: `lines` reads the questions, `run` asks them, and `results` keeps the answers in order."""
