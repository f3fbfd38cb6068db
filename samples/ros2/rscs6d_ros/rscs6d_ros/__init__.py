"""ROS 2 nodes for rscs6d."""
