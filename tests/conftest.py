import os

# The suite's time goes on compiling. At this level that takes about half as long, and programs
# run about as fast. Flags given from outside come later, and so win.
os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=1 {os.environ.get('XLA_FLAGS', '')}"
