import tracemalloc


def peak_bytes(function):
    """The most that Python and numpy allocate in a call, once its kernels are loaded."""
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
