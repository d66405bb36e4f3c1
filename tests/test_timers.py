import threading

from qtpy.QtCore import Qt

from napari_ome_regions.viewer.timers import timer_of


class Owner:
    def __init__(self):
        self.timer = timer_of(self)
        self.timer.timeout.connect(self.tick)
        self.timer.start(60_000)

    def tick(self):
        """Being connected must not keep its owner alive."""


def test_a_running_timer_ends_on_the_gui_thread_whichever_thread_drops_its_owner(qtbot):
    owners, threads = [Owner()], []
    direct = Qt.ConnectionType.DirectConnection
    owners[0].timer.destroyed.connect(lambda *_: threads.append(threading.current_thread()), direct)
    dropping = threading.Thread(target=owners.clear)
    dropping.start()
    dropping.join()
    qtbot.waitUntil(lambda: bool(threads))
    assert threads == [threading.main_thread()]
