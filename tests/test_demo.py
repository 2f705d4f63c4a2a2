import sys

from tests.installed import try_out


def test_the_demo_forms_clusters_takes_a_persons_record_and_cleans_up_on_ctrl_c():
    try_out(sys.executable, "-m", "stream_canopy")
