"""Every command shares these flags, child processes and progress reports."""
