"""The baselines that EVA and SCEN are compared with."""
