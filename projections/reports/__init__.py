"""Tables that follow the log, for questions that cut across accounts."""
