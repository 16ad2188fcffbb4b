"""The executor, and the backends that run cases on a device."""
