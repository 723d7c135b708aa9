import java.io.File;
import java.io.FileOutputStream;
import java.nio.file.Files;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/** HDFS and YARN on loopback. Arguments: a folder for data and settings, then KEY=VALUE pairs. */
public class MiniHadoop {
  public static void main(String[] arguments) throws Exception {
    Configuration conf = new YarnConfiguration();
    Configuration ofClients = new Configuration(false);
    for (int i = 1; i < arguments.length; i++) {
      String[] pair = arguments[i].split("=", 2);
      conf.set(pair[0], pair[1]);
      ofClients.set(pair[0], pair[1]);
    }
    MiniDFSCluster hdfs =
        new MiniDFSCluster.Builder(conf, new File(arguments[0], "dfs")).numDataNodes(3).build();
    hdfs.waitActive();
    ofClients.set("fs.defaultFS", "hdfs://127.0.0.1:" + hdfs.getNameNodePort());

    MiniYARNCluster yarn = new MiniYARNCluster("yarn", 1, 1, 1);
    yarn.init(conf);
    yarn.start();
    for (Map.Entry<String, String> entry : yarn.getConfig()) {
      if (entry.getKey().matches("yarn.resourcemanager.(scheduler.)?address")) {
        ofClients.set(entry.getKey(), entry.getValue());
      }
    }
    try (var file = new FileOutputStream(new File(arguments[0], "conf/core-site.xml"))) {
      ofClients.writeXml(file);
    }
    Files.copy(
        new File(arguments[0], "conf/core-site.xml").toPath(),
        new File(arguments[0], "conf/yarn-site.xml").toPath());
    System.out.println("Hadoop is up.");
    Thread.currentThread().join();
  }
}
