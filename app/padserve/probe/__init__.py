"""Works out a model's file by trial against its server. `probing.py` has the steps in order."""
