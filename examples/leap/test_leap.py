import unittest

from leap import is_leap


class LeapYears(unittest.TestCase):
    def test_every_fourth_year(self):
        self.assertTrue(is_leap(2024))

    def test_centuries(self):
        self.assertEqual([is_leap(1900), is_leap(2000)], [False, True])
