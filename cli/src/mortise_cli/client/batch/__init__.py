"""`mortise ask --batch`: a `Source` reads the questions, `run` asks them, and `results` keeps the answers in order."""
