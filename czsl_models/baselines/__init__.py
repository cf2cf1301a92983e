"""The baselines that EVA and SCEN are set against."""
