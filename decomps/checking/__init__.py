"""Does a model lower correctly, and if not, which entry is to blame?"""
