import workbench


def pytest_pycollect_makemodule():
    workbench.need_package()
