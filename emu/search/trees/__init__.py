"""Planners that fit trees and rings to a network, and the schedule that runs the trees."""
