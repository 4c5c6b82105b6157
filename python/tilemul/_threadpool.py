"""Shows tilemul's thread pool to threadpoolctl, among the BLAS libraries."""

from threadpoolctl import LibController, register

from tilemul import _core


class Controller(LibController):  # type: ignore[misc]
    """threadpoolctl makes one when it finds the library in the process."""

    user_api = "blas"
    internal_api = "tilemul"
    filename_prefixes = ("libtilemul.",)  # The dot leaves out the overlay and its own pool.

    def get_num_threads(self) -> int:
        return _core.get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        _core.set_num_threads(num_threads)

    def get_version(self) -> str:
        return _core.version()


register(Controller)
