from vla_ros.core.finding import Finding, FindingCounts


def test_findings_are_counted_by_subject_and_kind_and_keep_the_first_message():
    counts = FindingCounts()
    counts.add(Finding("/a", "stale", "1 s old"))
    counts.add(Finding("/b", "stale", "2 s old"))
    counts.add(Finding("/b", "stale", "3 s old"), 4)
    found = [(str(each), each.count) for each in counts.commonest_first()]
    assert found == [("/b: 2 s old", 5), ("/a: 1 s old", 1)]
