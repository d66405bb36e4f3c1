import threading
from concurrent.futures import ThreadPoolExecutor

from napari_ome_regions.viewer.gui_thread import on_gui_thread


def test_calls_from_many_threads_each_run_once_on_the_gui_thread(qtbot):
    def where(number):
        return number, threading.current_thread()

    with ThreadPoolExecutor(4) as threads:
        results = [threads.submit(lambda n=n: on_gui_thread(where, n).result(30)) for n in range(200)]
        qtbot.waitUntil(lambda: all(result.done() for result in results), timeout=30_000)
    assert [result.result() for result in results] == [(n, threading.main_thread()) for n in range(200)]
    assert on_gui_thread(where, 0).done()
