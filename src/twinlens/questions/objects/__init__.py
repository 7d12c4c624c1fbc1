"""How many are there, and where?"""
