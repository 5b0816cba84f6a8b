"""Everything that is stored on disk: run directories, journals and model files, with their migrations."""
