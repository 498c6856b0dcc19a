# A run of future actions, predicted from one observation.

# What a column holds (the values of `spaces`).
uint8 UNKNOWN=0
uint8 JOINT_POSITION=1
uint8 JOINT_VELOCITY=2
uint8 TRANSLATION_DELTA=3
uint8 ROTATION_DELTA=4
uint8 GRIPPER=5
uint8 BASE_LINEAR_VELOCITY=6         # m/s, along one axis of a mobile base
uint8 BASE_ANGULAR_VELOCITY=7        # rad/s, about one axis of a mobile base
uint8 TOOL_POSITION=8                # three columns: x, y and z in m
uint8 TOOL_AXIS_ANGLE=9              # three columns: the axis times the angle in rad
uint8 TOOL_ROLL_PITCH_YAW=10         # three columns: rad about the fixed axes x, y and z, as in a URDF
uint8 TOOL_QUATERNION=11             # four columns: x, y, z and w
uint8 TOOL_ROTATION_6D=12            # six columns: the first two columns of the rotation matrix, one after the other; its first two rows if named r11, r12, r13, r21, r22, r23

std_msgs/Header header               # stamp: when the observation was captured; frame_id: the frame of Cartesian columns
uint64 stream_id                     # new on activation, a new task or a clock jump; a new stream replaces all that is queued
uint64 sequence                      # counts up within a stream
builtin_interfaces/Time start        # row i is due at start + i * step; zero means on receipt
builtin_interfaces/Time valid_until  # not to be started after this
builtin_interfaces/Duration step
string[] names
uint8[] spaces                       # one per column
uint32 horizon                       # the number of rows; zero cancels what is playing
float32[] actions                    # row-major, horizon x len(names); in ROS's units when control_ready
bool control_ready                   # units, names, rate and spaces are known and fit the checkpoint
string task
string policy
string placement                     # where it really ran, spelt as the parameter is
builtin_interfaces/Duration inference_time
diagnostic_msgs/KeyValue[] extras    # room to grow without changing the definition
