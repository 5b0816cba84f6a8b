"""Measurements of mogecash: referees, speed, ablations and checks of its promises."""
