"""Calibrate judges and verify that cases reproduce their failures."""
