def is_excused(m):
    return False


MISSING_PARAMETERS = {}
OTHER_SIGNATURES = ["compat.install", "errors.DeviceError"]
